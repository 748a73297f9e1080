"""The code that is measured. Each module imports its own library, and no other contender's."""
