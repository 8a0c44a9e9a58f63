"""`avgfix doctor`: is AVG right on this stack, and are the helpers?"""
