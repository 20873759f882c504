"""Train an image classifier, save it, then load it and teach it a new class. Needs no download.

The handwritten digits are Alpaydin and Kaynak's, and come with scikit-learn.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from fastknn import KNeighborsClassifier, KNeighborsClassifierCV

images, digits = load_digits(return_X_y=True)
images = images.astype(np.uint8)  # The model keeps its rows in the dtype that it is given.
X, X_new, y, y_new = train_test_split(images, digits, stratify=digits, random_state=0)
known = y != 9  # The nines arrive later.

# One search scores every k and weighting, by leaving out each image in turn.
settings = KNeighborsClassifierCV(n_neighbors=range(3, 16)).fit(X[known], y[known]).best_params_
model = KNeighborsClassifier(**settings).fit(X[known], y[known])
print(f"Chose {settings}")

with TemporaryDirectory() as folder:
    path = Path(folder) / "digits.joblib"
    joblib.dump(model, path)
    print(f"Saved {path.stat().st_size / 1000:.0f} kB")
    model = joblib.load(path)  # As with any pickle, load only files that you trust.

print(f"Accuracy without nines: {model.score(X_new, y_new):.3f}")
model.partial_fit(X[~known], y[~known])
print(f"Accuracy after adding them: {model.score(X_new, y_new):.3f}")

votes = model.predict_proba(X_new)
hardest = votes.max(axis=1).argmin()
print(f"\nThe hardest image, of the digit {y_new[hardest]}:")
for line in X_new[hardest].reshape(8, 8):
    print("".join(" .+#"[min(pixel // 4, 3)] * 2 for pixel in line))
for digit, share in zip(model.classes_, votes[hardest], strict=True):
    if share:
        print(f"{share:.0%} of the vote for {digit}")
