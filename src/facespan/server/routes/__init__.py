"""Route handlers: each validates its request, calls the gallery and builds a response body.

A handler's docstring is its OpenAPI description, whose first sentence the HTTP reference lists. Its
operation id is public API, and is also its name in the metrics and the request log. The class and
field names of request and response bodies are public API too.
"""
