"""Turns OpenAPI schemas into the source of a module of classes."""
