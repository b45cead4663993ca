"""From ops and their non-finite values to a finding: what is harm, and which op is to blame."""
