"""The requests that a gang needs beside those about its Jobs."""
