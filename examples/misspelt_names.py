"""Match misspelt names to a register, and find the names in it that are nearly the same.

The names are made up from syllables, so nothing is downloaded.
"""

import string

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from fastknn import Index

rng = np.random.default_rng(0)
SYLLABLES = [a + b + c for a in "bdfghjklmnprstvz" for b in "aeiou" for c in ("", "l", "n", "r")]


def made_up_word():
    return "".join(SYLLABLES[at] for at in rng.integers(len(SYLLABLES), size=rng.integers(2, 4)))


def misspelt(name):
    """With one letter dropped, doubled or replaced, or two letters swapped."""
    at = rng.integers(len(name) - 1)
    first, second, wrong = name[at], name[at + 1], string.ascii_lowercase[rng.integers(26)]
    slips = [second, first + first + second, wrong + second, second + first]
    return name[:at] + slips[rng.integers(len(slips))] + name[at + 2 :]


register = [f"{made_up_word()} {made_up_word()}".title() for _ in range(30_000)]
meant = rng.choice(len(register), 2000, replace=False)
typed = [misspelt(register[row]) for row in meant]

# A slip spoils only the few triples of letters that it touches.
triples = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3), dtype=np.float32)
index = Index(triples.fit_transform(register), "cosine")
distances, rows = index.query(triples.transform(typed), k=5)

for name, distance, row in zip(typed[:5], distances[:, 0], rows[:, 0], strict=False):
    print(f"{name:20} -> {register[row]:20} similarity {1 - distance:.2f}")
print(f"Right at first try: {np.mean(rows[:, 0] == meant):.1%}")
print(f"Right within five: {np.mean((rows == meant[:, None]).any(axis=1)):.1%}")

# Enter some misspelt names too. With no queries, each row is compared with all the others.
register += typed[:100]
index.add(triples.transform(typed[:100]))
_, others = index.query_radius(None, radius=1 - 0.7)
pairs = [(row, other) for row, near in enumerate(others) for other in near if row < other]
print(f"{len(pairs)} pairs have a similarity of 0.7 or more, such as:")
for row, other in pairs[:3]:
    print(f"{register[row]:20} and {register[other]}")
