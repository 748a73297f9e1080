"""What happens around one call of a reconcile function, and the workers that make the calls."""
