"""Files, cleaning, WHO scores and the Cohort."""
