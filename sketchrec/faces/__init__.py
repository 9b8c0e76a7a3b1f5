"""From an image file to an aligned face crop."""

# Here, so that an unchanged index can be checked without importing torch.
# Crops of two alignment versions cannot be compared. Raise it if ordinary crops change.
ALIGNMENT_VERSION = 2
# Raise this with any other change to reading or detection. Faces that an earlier version found
# are still good to search, but their files deserve another look. Release 0.2.0 counts as 1.
DETECTION_VERSION = 2
NO_FACE = "no face found"
SEVERAL_FACES = "several faces"
CUT_OFF = "face cut off"
