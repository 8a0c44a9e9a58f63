"""What runs inside a training job, for the guard, the hook and `audit`."""
