def compute_score(solution_str, **_):
    """Reward the share of digits among an answer's four tokens."""
    return sum(character in "0123456789" for character in solution_str) / 4
