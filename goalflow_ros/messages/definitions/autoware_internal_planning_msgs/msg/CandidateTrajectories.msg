CandidateTrajectory[] candidate_trajectories
GeneratorInfo[] generator_info
