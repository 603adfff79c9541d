"""The layouts that studies use, each brought to one row a visit."""
