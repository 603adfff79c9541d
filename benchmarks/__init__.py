"""Speed and memory as ratios to peers, and statistical checks too long for the tests."""
