"""Figures. Each draws on the matplotlib axes that it is given, or on new ones."""
