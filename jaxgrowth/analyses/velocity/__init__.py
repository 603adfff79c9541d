"""Growth velocity, after Leung and colleagues' conditional random slope (Am J Hum Biol, 2017)."""

from jaxgrowth.analyses.velocity.metrics import METRICS, Velocities, fit_velocity, velocity
from jaxgrowth.analyses.velocity.tables import VelocityTables, velocity_tables

__all__ = ["METRICS", "Velocities", "VelocityTables", "fit_velocity", "velocity", "velocity_tables"]
