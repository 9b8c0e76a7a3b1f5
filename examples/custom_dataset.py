"""A dataset of your own, kept in --data as MyFaces/sketches/ann.png and MyFaces/photos/ann.jpg.

python train.py --plugin examples/custom_dataset.py --setting my-faces --data DIR --method hog
"""

import sketchrec
from sketchrec.config import DataConfig
from sketchrec.data.distractors import named_distractors
from sketchrec.data.files import images
from sketchrec.data.folds import random_folds
from sketchrec.data.root import DataRoot, Source
from sketchrec.data.samples import Sample, Setting, pair

MY_FACES = Source("MyFaces", ask="its publisher", example="sketches/ann.png")


@sketchrec.register_dataset("my-faces")
def my_faces(root: DataRoot, config: DataConfig) -> Setting:
    files = images(root.files(MY_FACES))  # if the folder is missing, the user is told so
    sketches = {path.stem: path for path in files if path.parent.name == "sketches"}
    photos = {path.stem: path for path in files if path.parent.name == "photos"}
    root.lacks(MY_FACES, "sketches with no photo", sketches.keys() - photos.keys())

    samples: list[Sample] = []
    for name in sorted(sketches.keys() & photos.keys()):
        samples += pair(f"my-faces/{name}", sketches[name], photos[name])
    # Five random splits that train on three quarters. This also gives --validate and --final.
    folds = random_folds(samples, named_distractors(root, config.distractors), 0.75, config)
    return Setting("my-faces", folds, root.folder)
