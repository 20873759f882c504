"""`Index`: checking input, planning, growing, recall and storage.

Nothing here, or below, imports scikit-learn.
"""
