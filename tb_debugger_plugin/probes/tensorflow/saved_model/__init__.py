"""The probe for one run of a SavedModel, which is made by a session."""
