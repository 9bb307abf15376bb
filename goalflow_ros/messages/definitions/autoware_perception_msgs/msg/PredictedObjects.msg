std_msgs/Header header
PredictedObject[] objects
