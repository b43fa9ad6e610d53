"""From any format's records to the table that stages work on: ids, spans, weights and secrets."""
