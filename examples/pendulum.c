/* A control loop in C: an exported policy swings up a pendulum that hangs down.
 *
 *   rlrun train env=Pendulum-v1 steps=10000 run_dir=outputs/swing
 *   rlrun export outputs/swing out=policy.h
 *   cc -std=c99 -O2 -I. examples/pendulum.c -o pendulum -lm && ./pendulum
 *
 * The few lines of physics, which are those of Pendulum-v1, stand in for sensors and a motor.
 */
#include <math.h>
#include <stdio.h>

#include "policy.h"

int main(void) {
  const double seconds = 0.05, top_speed = 8;
  double angle = 3, speed = 0, total = 0; /* An angle of 0 is upright. */
  float carry[POLICY_CARRY_SIZE + 1] = {0}; /* One more, since C has no empty arrays. */
  float torque[POLICY_ACTION_SIZE];

  for (int step = 0; step < 200; step++) {
    const float observation[POLICY_OBSERVATION_SIZE] = {
        (float)cos(angle), (float)sin(angle), (float)speed};
    policy_act(observation, carry, torque);

    const double tilt = atan2(sin(angle), cos(angle));
    total -= tilt * tilt + 0.1 * speed * speed + 0.001 * torque[0] * torque[0];
    speed += (15 * sin(angle) + 3 * torque[0]) * seconds;
    speed = fmax(-top_speed, fmin(top_speed, speed));
    angle += speed * seconds;
    if (step % 20 == 0) printf("%4.1f s: angle %5.2f, torque %5.2f\n", step * seconds, tilt, torque[0]);
  }
  printf("return %.1f\n", total);
  return 0;
}
