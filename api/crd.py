"""The CustomResourceDefinition."""

from importlib import resources


def crd_yaml() -> str:
    return resources.files(__package__).joinpath("crd.yaml").read_text(encoding="utf-8")
