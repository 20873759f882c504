"""What fast search makes affordable: choosing k, searching feature scales, and editing rows.

The modules are imported one by one, so that editing does not wait for scikit-learn to load.
"""
