"""The collection: indexed files, their face templates and their clusters."""
