<mujoco model="maze2d">
  <option timestep="0.01" gravity="0 0 0" iterations="20"/>
  <visual><headlight ambient="0.5 0.5 0.5" diffuse="0.4 0.4 0.4" specular="0 0 0"/></visual>
  <default>
    <joint type="slide" damping="1"/>
    <geom margin="0.002" condim="1"/>
    <motor gear="100" ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <geom type="plane" size="20 20 1" pos="0 0 -0.1" contype="0" conaffinity="0" rgba="0.95 0.95 0.95 1"/>
    <body name="ball" pos="1.2 1.2 0">
      <geom size="0.1" rgba="0.1 0.6 0.2 1"/>
      <joint name="x" axis="1 0 0"/>
      <joint name="y" axis="0 1 0"/>
    </body>
  </worldbody>
  <actuator>
    <motor joint="x"/>
    <motor joint="y"/>
  </actuator>
</mujoco>
