"""Run-time evidence: `doctor`, `audit` and a simulated backend without AVG."""
