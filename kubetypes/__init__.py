"""A class for every stable built-in kind and its parts, in modules such as `kubetypes.apps.v1`.

- A field that is not set is not sent, so `apply` owns only what you set.
- An object from a newer server keeps its unknown fields and enum values.
- A part can be a field of a custom resource, whose CRD then has the part's schema.
- Importing a group loads only the groups that it refers to.

`python -m kubetypes` prints such classes for other people's CRDs.
"""

from kubetypes._lookup import class_for

__all__ = ["class_for"]
