"""Classes that stand for a kind: decoding, encoding and CRDs. Start with `typed_object.py`."""
