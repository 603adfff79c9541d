"""Growth standards, and the measurements that they score."""
