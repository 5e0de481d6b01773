"""The stages of a job. They move data, and leave arithmetic to the layers below."""
