"""`avgfix audit`: does a running job still send AVG?"""
