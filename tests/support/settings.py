"""A class for ConfigMaps, so that typed wiring can be tested without waiting for a CRD."""

from typing import Annotated

import msgspec

from kubeclient import TypedObject, custom_resource


class Data(msgspec.Struct):
    size: Annotated[str, msgspec.Meta(pattern="^[0-9]+$")]
    colour: str | None = None


@custom_resource("v1", kind="ConfigMap", plural="configmaps")
class Settings(TypedObject):
    data: Data
