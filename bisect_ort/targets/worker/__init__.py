"""The process that holds a runtime. Needs only numpy and the runtime, on Python 3.7 and later."""
