"""The editor of pipelines. The browser holds only the text, and sends it with each edit.

The answer has the new text and its drawing. So values never pass through JavaScript's numbers and objects, and what the
canvas does not understand stays as it is.
"""
