from .readout import GenerativeJudge as GenerativeJudge
