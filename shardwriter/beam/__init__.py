"""Beam builders. Beam's SDK only describes a graph: `recorder` notes its steps, and `planner` cuts them into tasks."""
