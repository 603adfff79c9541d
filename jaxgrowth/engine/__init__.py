"""Pure JAX on padded blocks of children. Nothing here knows of pandas, files or labels."""
