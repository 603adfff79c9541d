"""From stored cells to visits: types, ages, layouts, repeats, and what is refused."""
