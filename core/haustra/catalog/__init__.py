"""The catalogue of patients, studies, series and instances."""
