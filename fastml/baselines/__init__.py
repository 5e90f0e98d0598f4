"""The simplest learners, which any other has to beat."""
