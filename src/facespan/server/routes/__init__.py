"""Route handlers: each validates its request, calls the gallery and builds a response body.

A handler's docstring is its OpenAPI description. Its explicit `operation_id` is public API, and is
also the `route` label of the metrics and the name in the request log.
"""
