"""Running test sets, scoring prediction files, and reporting on both."""
