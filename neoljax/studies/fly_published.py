"""Results from "Evolving the Learning Rule: A Search That Missed Forgetting".

They are for its MaleCNS wiring, and are mean rewards in distribution, fast and stationary.
"""

# By initial settings and control: default rewards, evolved rewards, and the final forgetting rate.
SEARCHES = {
    ("blind", "none"): ((29.6, 6.5, 68.3), (33.9, 7.0, 74.8), "1.0e-5"),
    ("blind", "shuffled"): ((27.1, 5.8, 67.6), (32.1, 6.5, 74.2), "1.0e-5"),
    ("blind", "random"): ((33.8, 7.3, 73.4), (40.7, 9.1, 80.6), "1.0e-5"),
    ("corrected", "none"): ((26.3, 5.2, 68.6), (45.0, 13.3, 57.8), "1.2e-3 to 2.3e-3"),
    ("corrected", "shuffled"): ((27.6, 4.7, 67.6), (44.7, 12.4, 57.1), "1.2e-3 to 2.3e-3"),
    ("corrected", "random"): ((32.4, 7.1, 74.1), (51.1, 16.0, 63.6), "1.2e-3 to 2.3e-3"),
}

# The parameters that differ from the default fly, and the resulting rewards.
SWEEP: list[tuple[dict[str, float], tuple[float, float, float]]] = [
    ({}, (28.0, 5.2, 68.6)),
    ({"forgetting": 1e-4}, (25.6, 4.9, 64.7)),
    ({"forgetting": 1e-3}, (38.2, 8.8, 55.7)),
    ({"forgetting": 3e-3}, (37.4, 17.4, 44.6)),
    ({"forgetting": 1e-2}, (25.9, 17.7, 27.9)),
    ({"forgetting": 3e-2}, (10.8, 8.5, 13.8)),
    ({"rate_up": 0.1, "rate_down": 0.1}, (16.5, -0.4, 55.1)),
    ({"rate_up": 0.2, "rate_down": 0.2}, (24.4, 2.4, 63.0)),
    ({"rate_up": 0.8, "rate_down": 0.8}, (25.1, 5.0, 65.8)),
    ({"rate_up": 1.6, "rate_down": 1.6}, (23.6, 4.0, 60.0)),
    ({"rate_down": 0.8}, (26.1, 5.2, 62.7)),
    ({"rate_up": 0.8}, (27.8, 5.2, 65.7)),
    ({"rate_down": 1.6}, (25.6, 4.2, 62.6)),
]
