"""Parse the output of the commands."""

import csv
import io
import re


def parse_csv_rows(text):
    """Return each row of CSV `text` as a dict by column name."""
    return list(csv.DictReader(io.StringIO(text)))


def parse_metrics(output):
    """Return the values of the `name: number` lines in the output of `evaluate`, by name."""
    matches = re.findall(r"^([\w ]+): ([\d.]+)$", output, re.MULTILINE)
    return {name: float(value) for name, value in matches}


def parse_counts(output):
    """Return the true positives, false negatives and false positives that `evaluate` printed."""
    metrics = parse_metrics(output)
    return metrics["hits"], metrics["misses"], metrics["false alarms"]
