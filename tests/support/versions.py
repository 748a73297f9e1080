"""Tests of what the oldest supported Kubernetes lacks."""

import pytest


def skip_before(version, sandbox, feature):
    def numbers(text):
        return tuple(map(int, text.split(".")))

    if numbers(sandbox.kubernetes) < numbers(version):
        pytest.skip(f"Kubernetes has no {feature} before {version}")
