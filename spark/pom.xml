<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
         xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 http://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <groupId>gavel</groupId>
  <artifactId>gavel-spark</artifactId>
  <version>0.1.0</version>
  <description>Gavel under unmodified Apache Spark</description>

  <properties>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <maven.compiler.release>17</maven.compiler.release>
    <spark.line>4</spark.line>
    <spark.version>4.3.0</spark.version>
    <scala.line>2.13</scala.line>
    <hadoop.version>3.5.0</hadoop.version>
    <!-- Two Maven runs at once each need their own. -->
    <build.root>${project.basedir}/target</build.root>
    <build.dir>${build.root}</build.dir>
    <skipped.tags>slow</skipped.tags>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-sql_${scala.line}</artifactId>
      <version>${spark.version}</version>
      <scope>provided</scope>
    </dependency>
    <dependency>
      <groupId>org.junit.jupiter</groupId>
      <artifactId>junit-jupiter</artifactId>
      <version>5.11.4</version>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>org.apache.hadoop</groupId>
      <artifactId>hadoop-client-minicluster</artifactId>
      <version>${hadoop.version}</version>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <directory>${build.dir}</directory>
    <finalName>gavel-spark-${project.version}-spark${spark.line}</finalName>
    <plugins>
      <plugin>
        <artifactId>maven-resources-plugin</artifactId>
        <version>3.3.1</version>
      </plugin>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.13.0</version>
        <configuration>
          <proc>none</proc>
          <compilerArgs>
            <arg>-Xlint:all,-classfile,-path,-serial,-try</arg>
          </compilerArgs>
        </configuration>
        <executions>
          <execution>
            <id>default-compile</id>
            <configuration>
              <compileSourceRoots>
                <root>${project.basedir}/src/main/java</root>
                <root>${project.basedir}/src/main/spark${spark.line}</root>
              </compileSourceRoots>
            </configuration>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <version>3.4.2</version>
      </plugin>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <version>3.5.2</version>
        <configuration>
          <argLine>-XX:TieredStopAtLevel=1 -XX:+UseSerialGC</argLine>
        </configuration>
      </plugin>
      <!-- Classes named *IT start Gavel and Spark. They run in `verify`, not in `package`. -->
      <plugin>
        <artifactId>maven-failsafe-plugin</artifactId>
        <version>3.5.2</version>
        <configuration>
          <argLine>-XX:TieredStopAtLevel=1 -XX:+UseSerialGC</argLine>
          <excludedGroups>${skipped.tags}</excludedGroups>
          <trimStackTrace>false</trimStackTrace>
          <systemPropertyVariables>
            <gavel.repo>${project.basedir}/..</gavel.repo>
            <gavel.build>${project.build.directory}</gavel.build>
            <gavel.scala>${scala.line}</gavel.scala>
          </systemPropertyVariables>
        </configuration>
        <executions>
          <execution>
            <goals>
              <goal>integration-test</goal>
              <goal>verify</goal>
            </goals>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <profile>
      <id>spark3</id>
      <properties>
        <spark.line>3</spark.line>
        <spark.version>3.5.10</spark.version>
        <scala.line>2.12</scala.line>
        <hadoop.version>3.3.4</hadoop.version>
        <build.dir>${build.root}/spark3</build.dir>
      </properties>
    </profile>
    <profile>
      <id>slow</id>
      <properties>
        <skipped.tags>none</skipped.tags>
      </properties>
    </profile>
  </profiles>
</project>
