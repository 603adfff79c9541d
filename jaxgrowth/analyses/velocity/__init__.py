"""Growth velocity, after Leung and colleagues' conditional random slope (Am J Hum Biol, 2017)."""
