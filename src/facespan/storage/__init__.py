"""Persistence of people, samples, scoring models and indexed files.

This is the only package that holds a database connection or contains SQL.
"""
