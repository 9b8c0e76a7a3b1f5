"""The tables of an index's catalogue, and how those of format version 1 map onto them."""

from sketchrec.faces import NO_FACE

KIND, VERSION = "sketchrec index", 2

# Paths are bytes, since a file's name need not be valid text.
SHARED_WITH_VERSION_1 = (
    "CREATE TABLE record (json TEXT NOT NULL)",
    "CREATE TABLE sources (path BLOB PRIMARY KEY) WITHOUT ROWID",
    "CREATE TABLE photos (path BLOB PRIMARY KEY, content TEXT, stamp TEXT, mount BLOB, away INT)"
    " WITHOUT ROWID",
    "CREATE INDEX photos_by_content ON photos (content)",
    "CREATE TABLE removed (mark TEXT PRIMARY KEY) WITHOUT ROWID",
)
NEW_IN_VERSION_2 = (
    "CREATE TABLE contents (content TEXT PRIMARY KEY, cause TEXT, keep_faceless INT,"
    " alignment INT, detection INT) WITHOUT ROWID",
    "CREATE TABLE faces (row INTEGER PRIMARY KEY, content TEXT, place INT, page INT, box TEXT,"
    " doubt TEXT, checksums BLOB)",
    "CREATE INDEX faces_by_content ON faces (content)",
    "CREATE TABLE people (path BLOB, identity TEXT, columns TEXT, face_number INT, origin BLOB,"
    " place INT, guessed INT)",
    "CREATE INDEX people_by_path ON people (path)",
    "CREATE TABLE origins (path BLOB UNIQUE, is_folder INT)",
)

# Version 1 had one face for each content, with no box and no checksums, and no people.
_OLD_CONTENTS = f"""SELECT content, CASE WHEN row IS NULL THEN note ELSE '' END AS cause,
    row IS NOT NULL AND note = '{NO_FACE}' AS keep_faceless, alignment, 1 AS detection FROM {{}}"""
_OLD_FACES = """SELECT row, content, 0 AS place, 1 AS page, NULL AS box, note AS doubt,
    zeroblob(24) AS checksums FROM {} WHERE row IS NOT NULL"""

# Temporary views hide the tables of the same name, and change nothing on the disk.
VIEW_VERSION_1 = (
    f"CREATE TEMP VIEW contents AS {_OLD_CONTENTS.format('main.faces')}",
    f"CREATE TEMP VIEW faces AS {_OLD_FACES.format('main.faces')}",
    "CREATE TEMP TABLE people (path, identity, columns, face_number, origin, place, guessed)",
)
MIGRATE_VERSION_1 = (
    "ALTER TABLE faces RENAME TO old_faces",
    *NEW_IN_VERSION_2,
    f"INSERT INTO contents {_OLD_CONTENTS.format('old_faces')}",
    f"INSERT INTO faces {_OLD_FACES.format('old_faces')}",
    "DROP TABLE old_faces",
)
