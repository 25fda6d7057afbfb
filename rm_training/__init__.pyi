from .loss import log_probabilities as log_probabilities
