"""Text for the terminal and the web: numbers, dates and sentences. Records are only read here."""
