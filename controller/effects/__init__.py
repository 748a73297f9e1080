"""The requests that every DaemonSetJob needs: about its own object, its Jobs and their Events."""
