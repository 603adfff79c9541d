"""What only several outcomes together can answer."""
