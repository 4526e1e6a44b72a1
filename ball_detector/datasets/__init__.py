"""Read labels in the common annotation formats, and pair them with their frames."""
